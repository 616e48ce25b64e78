"use strict";

// Names, labels and errors are other people's text: they go in through textContent only.
const STATUS_INTERVAL = 500;
const PICTURE_INTERVAL = 70;
const TIMEOUT = 10000;
const SIDES = [480, 720, 960, 1280];

const main = document.querySelector("main");
const summary = document.querySelector("#summary");
const sleep = (milliseconds) => new Promise((wake) => setTimeout(wake, milliseconds));
const request = (path) => fetch(path, { signal: AbortSignal.timeout(TIMEOUT) });

function addCard() {
  const card = document.querySelector("template").content.firstElementChild.cloneNode(true);
  main.append(card);
  followPictures(card, main.children.length - 1);
}

async function followPictures(card, number) {
  const canvas = card.querySelector("canvas");
  let shown = "";
  while (card.isConnected) {
    const pause = sleep(PICTURE_INTERVAL);
    try {
      const side = SIDES.find((side) => side >= canvas.clientWidth) ?? SIDES.at(-1);
      const path = `cameras/${number}.jpg?side=${side}&after=${shown}`;
      const response = document.hidden ? null : await request(path);
      if (response?.status === 200) {
        const picture = await createImageBitmap(await response.blob());
        [canvas.width, canvas.height] = [picture.width, picture.height];
        canvas.getContext("2d").drawImage(picture, 0, 0);
        picture.close();
        canvas.dataset.frame = shown = response.headers.get("Foveal-Frame");
      }
    } catch {
      await sleep(STATUS_INTERVAL);
    }
    await pause;
  }
}

function fillCard(card, camera) {
  const running = camera.state === "running";
  const objects = camera.objects.map(([label, count]) => `${count} ${label}`).join(", ");
  const texts = {
    h2: camera.name,
    ".state": camera.state,
    ".error": camera.error,
    ".objects": running ? objects || "Nothing found" : "",
    ".fps": running ? camera.fps.toFixed(1) : "–",
    ".latency": running ? `${Math.round(camera.latency * 1000)} ms` : "–",
    ".dropped": camera.dropped,
    ".reconnects": camera.reconnects,
    ".description": camera.description,
  };
  for (const [selector, text] of Object.entries(texts)) card.querySelector(selector).textContent = text;
  card.dataset.state = camera.state;
  card.querySelector("canvas").setAttribute("aria-label", `The newest picture from ${camera.name}`);
}

function show({ cameras, lost }) {
  while (main.children.length < cameras.length) addCard();
  while (main.children.length > cameras.length) main.lastElementChild.remove();
  cameras.forEach((camera, number) => fillCard(main.children[number], camera));
  const running = cameras.filter((camera) => camera.state === "running").length;
  const losses = Object.entries(lost).map(([output, count]) => `${output} lost ${count} results`);
  summary.textContent = [`${running} of ${cameras.length} running`, ...losses].join(" · ");
}

async function followStatus() {
  for (;;) {
    try {
      show(await (await request("status")).json());
      document.body.classList.remove("offline");
    } catch {
      summary.textContent = "Foveal does not answer. Trying again.";
      document.body.classList.add("offline");
    }
    await sleep(STATUS_INTERVAL);
  }
}

followStatus();
