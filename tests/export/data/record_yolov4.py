"""Records what OpenCV 4's Darknet importer computes for yolov4-mini.cfg. OpenCV 5 has no such importer.

PYTHONPATH=tests python tests/export/data/record_yolov4.py PYTHON_THAT_HAS_OPENCV_4
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import cv2
import numpy as np

THRESHOLD = 0.5


def record(config, picture):
    frame = cv2.imread(picture)
    net = cv2.dnn.readNetFromDarknet(config, str(Path(config).with_suffix(".weights")))
    net.setInput(cv2.dnn.blobFromImage(frame, 1 / 255, swapRB=True))
    lines = []
    for rows in net.forward(net.getUnconnectedOutLayersNames()):
        for row, class_id in np.argwhere(rows[:, 5:] > THRESHOLD).tolist():
            centre, size = rows[row, :4].reshape(2, 2) * frame.shape[1::-1]
            box = np.hstack([centre - size / 2, centre + size / 2]).round(3).tolist()
            score = round(float(rows[row, 5 + class_id]), 5)
            lines.append(json.dumps({"box": box, "score": score, "class_id": class_id}))
    head = f'{{"opencv": "{cv2.__version__}", "threshold": {THRESHOLD}, "candidates": [\n'
    Path(__file__).with_name("yolov4-mini.json").write_text(head + ",\n".join(lines) + "\n]}\n")


def prepare_and_record(python):
    from support.sources import seeded_yolov4

    with tempfile.TemporaryDirectory() as folder:
        config, frame = seeded_yolov4(Path(folder))
        cv2.imwrite(f"{folder}/frame.png", frame)
        subprocess.run([python, __file__, config, f"{folder}/frame.png"], check=True)


if __name__ == "__main__":
    (record if len(sys.argv) == 3 else prepare_and_record)(*sys.argv[1:])
