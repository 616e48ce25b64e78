"use strict";

// Names, labels and errors are other people's text: they go in through textContent only.
const STATUS_INTERVAL = 500;
const PICTURE_INTERVAL = 70;
const RENDER_INTERVAL = 100;
const OFFLINE_AFTER = 1500;
const TIMEOUT = 10000;
const SIDES = [480, 720, 960, 1280];

const main = document.querySelector("main");
const summary = document.querySelector("#summary");
const sleep = (milliseconds) => new Promise((wake) => setTimeout(wake, milliseconds));
const request = (path) => fetch(path, { signal: AbortSignal.timeout(TIMEOUT) });

// A frozen service says nothing, so the page judges by its own clock how old its knowledge is.
let latest = null;
let answeredAt = Date.now();
const pictureTimes = new WeakMap();

function addCard(run, number) {
  const card = document.querySelector("template").content.firstElementChild.cloneNode(true);
  main.append(card);
  followPictures(card, run, number);
}

async function followPictures(card, run, number) {
  const canvas = card.querySelector("canvas");
  let shown = "";
  while (card.isConnected) {
    const pause = sleep(PICTURE_INTERVAL);
    try {
      const side = SIDES.find((side) => side >= canvas.clientWidth) ?? SIDES.at(-1);
      const path = `cameras/${number}.jpg?run=${run}&side=${side}&after=${shown}`;
      const askedAt = Date.now();
      const response = document.hidden ? null : await request(path);
      if (response?.status === 200) {
        const picture = await createImageBitmap(await response.blob());
        [canvas.width, canvas.height] = [picture.width, picture.height];
        canvas.getContext("2d").drawImage(picture, 0, 0);
        picture.close();
        canvas.dataset.frame = shown = response.headers.get("Foveal-Frame");
      }
      const age = response?.headers.get("Foveal-Age");
      if (age) pictureTimes.set(card, askedAt - age * 1000);
    } catch {
      await sleep(STATUS_INTERVAL);
    }
    await pause;
  }
}

function inWords(seconds) {
  if (seconds < 120) return `${Math.floor(seconds)} s`;
  return seconds < 7200 ? `${Math.floor(seconds / 60)} min` : `${Math.floor(seconds / 3600)} h`;
}

// Writing the same text again would undo the viewer's selection, and make a screen reader repeat it.
function setText(node, text) {
  if (node.textContent !== String(text)) node.textContent = text;
}

function fillCard(card, camera, offline) {
  const age = pictureTimes.has(card) ? (Date.now() - pictureTimes.get(card)) / 1000 : null;
  let state = offline ? "offline" : camera.state;
  if (state === "running" && !camera.results) state = "connecting";
  if (state === "running" && age > camera.stalls_after) state = "stalled";
  const running = state === "running";
  const old = age !== null && !["running", "finished", "damaged"].includes(state);
  const objects = camera.objects.map(([label, count]) => `${count} ${label}`).join(", ");
  const texts = {
    h2: camera.name,
    ".state": state,
    ".error": offline ? "" : camera.error,
    ".age": old ? `${inWords(age)} old` : "",
    ".objects": running ? objects || "Nothing found" : "",
    ".fps": offline ? "–" : (running ? camera.fps : 0).toFixed(1),
    ".latency": running ? `${Math.round(camera.latency * 1000)} ms` : "–",
    ".dropped": camera.dropped,
    ".reconnects": camera.reconnects,
    ".description": camera.description,
  };
  for (const [selector, text] of Object.entries(texts)) setText(card.querySelector(selector), text);
  card.dataset.state = state;
  card.classList.toggle("old", old);
  card.querySelector("canvas").setAttribute("aria-label", `The newest picture from ${camera.name}`);
}

function render() {
  const offline = Date.now() - answeredAt > OFFLINE_AFTER;
  const { cameras = [], lost = {} } = latest ?? {};
  cameras.forEach((camera, number) => fillCard(main.children[number], camera, offline));
  const running = main.querySelectorAll('[data-state="running"]').length;
  const losses = Object.entries(lost).map(([output, count]) => `${output} lost ${count} results`);
  const counts = cameras.length ? [`${running} of ${cameras.length} running`, ...losses].join(" · ") : "Starting";
  setText(summary, offline ? "Foveal does not answer. Trying again." : counts);
}

function accept(status) {
  // After a restart, a camera's number may be another's.
  if (status.run !== latest?.run || status.cameras.length !== main.children.length) {
    main.replaceChildren();
    status.cameras.forEach((_, number) => addCard(status.run, number));
  }
  [latest, answeredAt] = [status, Date.now()];
}

async function followStatus() {
  for (;;) {
    const pause = sleep(STATUS_INTERVAL);
    try {
      const response = await request("status");
      if (response.status === 401) return location.replace("."); // There the server asks for the token.
      accept(await response.json());
    } catch {
      // The silence shows once it has lasted.
    }
    await pause;
  }
}

followStatus();
setInterval(render, RENDER_INTERVAL);
