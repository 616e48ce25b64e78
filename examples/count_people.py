"""Track people and count those who cross a vertical line.

pip install supervision trackers
python examples/count_people.py m.onnx door.mp4
"""

import argparse
import contextlib

import supervision as sv
from trackers import ByteTrackTracker

from foveal import Detector
from foveal.camera import CameraLoop


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("source", help="a video, a webcam's number or a URL")
    parser.add_argument("--label", default="person", help="what to count")
    parser.add_argument("--line", type=float, default=0.5, help="where it is, as a share of the width")
    arguments = parser.parse_args()

    tracker = ByteTrackTracker(track_activation_threshold=0.6)
    line, tracked_ids = None, set()
    # ByteTrack wants the weak detections too: they carry a track through partial occlusion.
    with (
        contextlib.suppress(KeyboardInterrupt),
        Detector(arguments.model, confidence=0.1) as detector,
        CameraLoop(detector, [arguments.source]) as loop,
    ):
        for result in loop:
            if line is None:
                frame = result.capture.frame
                x = frame.width * arguments.line
                ends = sv.Point(x, frame.height), sv.Point(x, 0)
                line = sv.LineZone(*ends, triggering_anchors=[sv.Position.CENTER])
            found = result.to_supervision()
            tracked = tracker.update(found[found["class_name"] == arguments.label])
            tracked = tracked[tracked.tracker_id >= 0]
            tracked_ids.update(tracked.tracker_id.tolist())
            line.trigger(tracked)
    right, left = (line.out_count, line.in_count) if line else (0, 0)
    print(f"{len(tracked_ids)} tracked, {right} crossed to the right, {left} to the left")


if __name__ == "__main__":
    main()
