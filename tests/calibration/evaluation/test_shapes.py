"""Masks, keypoints and oriented boxes, on a network of seeded outputs and labels made from what it finds."""

import json
import re
import tracemalloc

import cv2
import numpy as np
import pytest

from foveal import Detections
from foveal.cli import main
from foveal.errors import FovealError
from foveal.frames import Frame
from foveal.networks import HostNetwork
from foveal.pictures.masks import Masks
from foveal.spec import Keypoints, Prototypes
from foveal_calibration import Limits, evaluate
from foveal_calibration.datasets.labels import Box, GroundTruth, read_labels
from foveal_calibration.datasets.labels.shapes import Polygons
from foveal_calibration.evaluation.average_precision import Scorer, class_ap
from foveal_calibration.evaluation.models import EvaluatedModel
from foveal_calibration.evaluation.shapes import KeypointMetric, MaskMetric, RotatedMetric
from foveal_calibration.evaluation.shapes.masks import labelled_mask
from foveal_calibration.evaluation.table import as_text
from support.heads import head_outputs, head_spec, plain_input

EXTRAS = {
    "segment": Prototypes("prototypes", 4, 16, 8),
    "pose": Keypoints(17, True, 2, 0),
    "obb": "linear angle",
}
NAMES, WIDTH, HEIGHT, IMAGES = ["class 0", "class 1"], 192, 96, 24


class Seeded(HostNetwork):
    """Each shade of grey has its own outputs. `decay` is the noise on all but the boxes and scores."""

    description, max_batch = "seeded", 1

    def __init__(self, task, decay=0):
        self.spec = head_spec(target=plain_input(96, 48), strides=(16,), classes=2, extras=EXTRAS.get(task))
        self.decay = decay

    def __call__(self, images):
        random, noise = np.random.default_rng(int(images.mean())), np.random.default_rng(0)
        return head_outputs(
            self.spec,
            boxes=lambda shape: random.uniform(0.4, 1.2, shape),
            scores=lambda shape: random.normal(-2, 2, shape),
            extras=lambda shape: random.normal(0.4, 0.4, shape) + noise.normal(0, self.decay, shape),
            prototypes=lambda shape: random.normal(1, 1, shape),
        )


def found_for_ap(task, path):
    model = EvaluatedModel("", Seeded(task))
    model.keep_classes(NAMES)
    return model.detect_for_ap(Frame(cv2.imread(str(path))))


def write_data(folder, task):
    """Write images with COCO and YOLO labels that are near the network's best detections."""
    random, annotations, found = np.random.default_rng(1), [], []
    for image in range(IMAGES):
        cv2.imwrite(str(path := folder / f"{image:02}.png"), np.full((HEIGHT, WIDTH, 3), image * 8, np.uint8))
        found.append(own := found_for_ap(task, path))
        lines = []
        for row in random.choice(12, 6, replace=False):
            box, class_id = own.boxes[row].astype(float), int(own.class_ids[row])
            size = box[2:] - box[:2]
            label = {"image_id": image, "category_id": class_id, "bbox": [*box[:2], *size], "iscrowd": 0}
            label |= {"id": len(annotations) + 1, "area": 0.53 * size.prod()}
            if task == "pose":
                points = own.keypoints[row, :, :2] + random.normal(0, random.uniform(0, 3), (17, 2))
                flags = random.integers(0, 3, (17, 1)) * (random.random() > 0.1)
                label["keypoints"] = np.hstack([points, flags]).ravel().tolist()
                label["num_keypoints"] = int((flags > 0).sum())
                values = [*(box[:2] + size / 2) / (WIDTH, HEIGHT), *size / (WIDTH, HEIGHT)]
                values += np.hstack([points / (WIDTH, HEIGHT), flags]).ravel().tolist()
            else:
                corners = own.corners[row] if task == "obb" else box[[[0, 1], [2, 1], [2, 3], [0, 3]]]
                outline = corners + random.normal(0, 2, 2 if task == "obb" else (4, 2))
                label["segmentation"] = [outline.ravel().tolist()]
                values = (outline / (WIDTH, HEIGHT)).ravel().tolist()
            annotations.append(label)
            lines.append(" ".join(map(str, [class_id, *values])))
        path.with_suffix(".txt").write_text("\n".join(lines))
    images = [
        {"id": id, "file_name": f"{id:02}.png", "width": WIDTH, "height": HEIGHT} for id in range(IMAGES)
    ]
    categories = [{"id": id, "name": name} for id, name in enumerate(NAMES)]
    coco = {"images": images, "categories": categories, "annotations": annotations}
    (folder / "coco.json").write_text(json.dumps(coco))
    kind = "kpt_shape: [17, 3]" if task == "pose" else f"task: {task}"
    (folder / "data.yaml").write_text(f"names: {NAMES}\n{kind}\n")
    return folder, coco, found


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return {task: write_data(tmp_path_factory.mktemp(task), task) for task in EXTRAS}


def faster_coco_evals_ap(coco, found, kind):
    """`found` has each image's detections, in the order of `coco`'s images and categories."""
    from faster_coco_eval import COCO, COCOeval_faster
    from faster_coco_eval.core.mask import encode

    results = []
    for image, own in zip(coco["images"], found, strict=True):
        for row in range(len(own)):
            shape = (
                {"segmentation": encode(np.asfortranarray(own.masks[row], np.uint8))}
                if kind == "segm"
                else {"keypoints": own.keypoints[row].ravel().tolist()}
            )
            ids = {"image_id": image["id"], "category_id": coco["categories"][own.class_ids[row]]["id"]}
            results.append({**ids, "score": float(own.scores[row]), **shape})
    truth = COCO(json.loads(json.dumps(coco)))
    peer = COCOeval_faster(truth, truth.loadRes(results), kind)
    peer.run()
    return 100 * peer.stats[0]


@pytest.mark.parametrize("labels", ["coco.json", "data.yaml"])
@pytest.mark.parametrize(("task", "kind"), [("segment", "segm"), ("pose", "keypoints")])
def test_ap_equals_faster_coco_evals(data, task, kind, labels):
    folder, coco, found = data[task]
    ap = evaluate([Seeded(task)], folder, folder / labels).models[0].shape_accuracy.ap
    assert 5 < ap < 95
    assert ap == pytest.approx(faster_coco_evals_ap(coco, found, kind), abs=1e-6)


def guesses_at(label, task, size, random):
    """Return a detection near a real label: its mask at a quarter of the size, or noisy keypoints."""
    box = np.float32([label.corners]) + random.normal(0, 2, (1, 4)).astype(np.float32)
    if task == "pose":
        points = label.shape.points() + random.normal(0, 5, (17, 3))
        points[:, :2][label.shape.points()[:, 2] == 0] = box.reshape(2, 2).mean(axis=0)
        return box, {"keypoints": np.float32([points])}
    crop = labelled_mask(label, *size)
    patch = np.pad(crop.pixels, 4)[::4, ::4] - 0.5
    origin = np.float32([[crop.left - 5, crop.top - 5]])
    return box, {"masks": Masks((np.float32(patch),), origin, np.float32([[4, 4]]), box, size)}


@pytest.mark.parametrize(
    ("task", "name", "kind"), [("segment", "val-masks", "segm"), ("pose", "train-keypoints", "keypoints")]
)
def test_ap_on_cocos_own_labels_with_their_crowds(shared, task, name, kind):
    file, random = shared / f"coco/shapes/{name}.json", np.random.default_rng(0)
    coco, labels = json.loads(file.read_text()), read_labels(file, file.with_name(name.split("-")[0]), task)
    coco["images"].sort(key=lambda image: image["file_name"])
    metric = MaskMetric() if task == "segment" else KeypointMetric(17)
    positions, truths, matches, found = {name: id for id, name in enumerate(labels.names)}, [], [], []
    for _, image in sorted(labels.images.items()):
        boxes = GroundTruth.of(image.boxes, positions)
        guesses = [
            Detections(box, np.float32([random.random()]), np.int32([positions[label.name]]), {}, **shape)
            for label in image.boxes
            for box, shape in (guesses_at(label, task, tuple(map(int, image.size)), random) for _ in range(2))
        ]
        empty = Detections(np.empty((0, 4), np.float32), np.float32([]), np.int32([]), {})
        found.append(Detections.concatenate(guesses) if guesses else empty)
        truths.append(metric.truth(image.boxes, boxes))
        matches.append(metric.match(image.boxes, boxes, found[-1]))
    ap = np.nanmean(class_ap(Scorer(truths, len(positions)).precision(matches)))
    assert 20 < ap < 90
    assert ap == pytest.approx(faster_coco_evals_ap(coco, found, kind), abs=1e-6)


@pytest.mark.desktop
def test_rotated_ap_is_ultralytics(data):
    import torch

    from support.sources import ultralytics

    folder, coco, found = data["obb"]
    with ultralytics():
        from ultralytics.engine.validator import BaseValidator
        from ultralytics.utils.metrics import ap_per_class, batch_probiou
        from ultralytics.utils.ops import xyxyxyxy2xywhr
    peer, columns = BaseValidator.__new__(BaseValidator), []
    peer.iouv = torch.linspace(0.5, 0.95, 10)
    for image, own in enumerate(found):
        labels = [label for label in coco["annotations"] if label["image_id"] == image]
        true, classes = (
            torch.tensor([each[key] for each in labels]) for key in ("segmentation", "category_id")
        )
        overlaps = batch_probiou(
            *(xyxyxyxy2xywhr(each.reshape(-1, 8)) for each in (true, torch.tensor(own.corners)))
        )
        right = peer.match_predictions(torch.tensor(own.class_ids), classes, overlaps)
        columns.append((right.numpy(), own.scores, own.class_ids, classes.numpy()))
    expected = 100 * ap_per_class(*map(np.concatenate, zip(*columns, strict=True)))[5].mean()
    for labels in "data.yaml", "coco.json":
        ap = evaluate([Seeded("obb")], folder, folder / labels).models[0].shape_accuracy.ap
        assert 5 < ap < 95
        assert ap == pytest.approx(expected, abs=0.5)  # It sums the curve by trapezoids, and COCO by steps.


@pytest.mark.parametrize("labelled", [False, True])
@pytest.mark.parametrize(
    ("task", "decay", "name", "ap_name"),
    [
        ("segment", 0.4, "Mask IoU", "Mask mAP"),
        ("pose", 0.03, "Keypoint OKS", "Keypoint mAP"),
        ("obb", 0.2, "Rotated IoU", "Rotated mAP"),
    ],
)
def test_a_model_cannot_pass_on_its_boxes(data, tmp_path, task, decay, name, ap_name, labelled):
    folder, models = data[task][0], [Seeded(task), Seeded(task), Seeded(task, decay)]
    # An oriented box's upright box turns with it, and an emptied mask takes its box along.
    limits = Limits(max_loss=1.5, min_agreement=0.5, max_box_shift=1)
    result = evaluate(
        models, folder, labelled and folder / "coco.json", limits=limits, html=tmp_path / "r.html"
    )
    assert [model.verdict for model in result.models] == [None, "passed", "failed"]
    assert result.models[1].agreement.shape_similarity.value == pytest.approx(1)
    checks = {check.name: check for check in result.models[2].checks}
    assert (checks[name].verdict, checks["Score shift"].verdict) == ("failed", "passed")
    assert not labelled or not checks[f"{ap_name} loss"].within
    assert bool(re.search(rf"^{ap_name}50 +\d", as_text(result, per_class=True), re.MULTILINE)) == labelled
    assert f": {name} 0." in (tmp_path / "r.html").read_text(encoding="utf-8")


def test_a_model_without_the_first_ones_masks_fails(data):
    folder = data["segment"][0]
    result = evaluate([Seeded("segment"), Seeded("detect")], folder, folder / "coco.json")
    assert "does not give the first model's masks" in result.failures[-1]
    assert (result.verdict, result.models[1].shape_accuracy) == ("failed", None)


def test_labels_without_keypoints_score_the_boxes_and_say_so(data):
    folder = data["segment"][0]
    result = evaluate([Seeded("pose"), Seeded("pose", 0.1)], folder, folder / "coco.json")
    assert "not measured: the labels have no keypoints" in as_text(result)
    assert result.failures[0].endswith("--min-oks is 0.95.")


def test_keypoints_that_lose_their_scores_do_not_agree():
    def pose(scores):
        points = np.float32([[[5, 5, score] for score in scores]])
        return Detections(np.float32([[0, 0, 9, 9]]), np.float32([1]), np.int32([0]), {}, keypoints=points)

    assert KeypointMetric(4).similarity(pose([0.9, 0.55, 0.1, 0.9]), pose([0.1, 0.45, 0, 0.8])) == [2 / 3]


@pytest.mark.parametrize(("turn", "iou"), [(0, 1), (1e-5, 1), (45, 0.5**0.5), (90, 1)])
def test_the_exact_iou_of_turned_squares(turn, iou):
    def squares(turn):
        corners = np.float32([cv2.boxPoints(((900, 700), (80, 80), angle + turn)) for angle in range(90)])
        return Detections(corners[:, :2].reshape(-1, 4), np.ones(90), np.zeros(90), {}, corners=corners)

    assert RotatedMetric().similarity(squares(0), squares(turn)) == pytest.approx(iou, abs=1e-4)


@pytest.mark.parametrize(
    ("task", "change", "message"),
    [
        ("pose", {"keypoints": [1, 1, 2] * 5}, "labels have 5 keypoints .* model has 17"),
        ("pose", {"keypoints": [1, 1] * 17}, "34 values"),
        ("segment", {"segmentation": [[1, 1, 9, 1, 9, 9, 4]]}, "odd number"),
        (
            "segment",
            {"segmentation": {"counts": [5, 5], "size": [HEIGHT, WIDTH]}},
            r"00\.png: .* does not fit",
        ),
        ("segment", {"segmentation": {"counts": "zzz", "size": [HEIGHT, WIDTH]}}, "does not fit"),
        ("segment", {"segmentation": {"counts": [5, 5], "size": [2, 5]}}, "it is 5x2, and the image 192x96"),
    ],
)
def test_a_faulty_shape_is_named_but_does_not_stop_a_detector(data, tmp_path, task, change, message):
    folder, coco, _ = data[task]
    (labels := tmp_path / "coco.json").write_text(
        json.dumps(coco | {"annotations": [coco["annotations"][0] | change]})
    )
    with pytest.raises(FovealError, match=message):
        evaluate([Seeded(task)], folder, labels)
    assert evaluate([Seeded("detect")], [folder / "00.png"], labels).models[0].accuracy.ap >= 0


def test_masks_are_compared_one_at_a_time():
    count, size = 40, (1920, 1080)
    boxes = np.float32([[0, 0, *size]] * count)
    masks = Masks((np.ones((2, 2), np.float32),) * count, boxes[:, :2], boxes[:, 2:] / 2, boxes, size)
    found = Detections(boxes, np.ones(count, np.float32), np.zeros(count, np.int32), {}, masks=masks)
    labels = [Box((0, 0, *size), "a", shape=Polygons(((0, 0, 1e9, 0, 1e9, 1e9, 0, 1e9),)))]
    MaskMetric().similarity(found[0], found[0])
    MaskMetric().match(labels, GroundTruth.of(labels, {"a": 0}), found[0])  # Imports take memory too.
    tracemalloc.start()
    matches = MaskMetric().match(labels, GroundTruth.of(labels, {"a": 0}), found)
    similarity = MaskMetric().similarity(found, found)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (matches.outcomes.sum(), similarity.sum()) == (10, count)
    assert peak < 10 * 1920 * 1080


@pytest.mark.parametrize(
    ("task", "row"), [("seg", "Mask IoU"), ("pose", "Keypoint OKS"), ("obb", "Rotated IoU")]
)
def test_a_checkpoints_shapes_equal_its_exports(task_model, tmp_path, capsys, task, row):
    model = task_model(f"yolo11n-{task}")
    cv2.imwrite(str(tmp_path / "frame.png"), model.frame)
    assert main(["eval", str(model.checkpoint), str(model.onnx), "--images", str(tmp_path)]) == 0
    assert re.search(rf"^{row} +1\.000 +at least", capsys.readouterr().out, re.MULTILINE)
