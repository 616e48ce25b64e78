"""Detect in an archive of recordings with Ray Data, on one machine or a cluster.

pip install 'ray[data]'
python examples/archive_with_ray.py m.onnx recordings/ results/ --workers 4 --gpus 0.5

For a cluster, set RAY_ADDRESS, and keep the model and both folders where every node sees them.
"""

import argparse
import sys
from pathlib import Path

import ray

from foveal import Detector, FovealError
from foveal.camera import CameraLoop
from foveal.outputs import JsonLines

SUFFIXES = {".avi", ".mkv", ".mov", ".mp4", ".ts"}


class Worker:
    """Loads the model once. It takes whole videos, so that no pixels cross the network."""

    def __init__(self, model: Path) -> None:
        self.detector = Detector(model)

    def __call__(self, job: dict) -> dict:
        result = Path(job["result"])
        result.parent.mkdir(parents=True, exist_ok=True)
        unfinished = result.with_suffix(".part")
        try:
            lines = JsonLines(unfinished, overwrite=True)  # A killed worker may have left anything there.
            with CameraLoop(self.detector, [job["video"]], [lines]) as loop:
                frames = sum(1 for _ in loop)
            if lines.lost:
                raise FovealError(f"Cannot write all of {unfinished}.")
        except FovealError as error:  # One damaged recording should not end the job.
            return {"frames": 0, "error": str(error)}
        unfinished.replace(result)
        return {"frames": frames, "error": ""}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in ("model", "archive", "results"):
        parser.add_argument(name, type=lambda text: Path(text).resolve())
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--gpus", type=float, default=0, help="each worker's share of a GPU")
    given = parser.parse_args()

    videos = [path for path in sorted(given.archive.rglob("*")) if path.suffix.lower() in SUFFIXES]
    jobs = [
        {"video": str(video), "result": f"{given.results / video.relative_to(given.archive)}.jsonl"}
        for video in videos
    ]
    jobs = [job for job in jobs if not Path(job["result"]).exists()]  # A second run does what is left.
    done = []
    if jobs:
        ray.init(include_dashboard=False)
        work = ray.data.from_items(jobs, override_num_blocks=len(jobs)).map(
            Worker,
            fn_constructor_args=[given.model],
            compute=ray.data.ActorPoolStrategy(size=given.workers),
            num_gpus=given.gpus,
        )
        done = work.take_all()
    errors = [row["error"] for row in done if row["error"]]
    for error in errors:
        print(error, file=sys.stderr)
    print(f"{sum(row['frames'] for row in done)} frames in {len(done) - len(errors)} of {len(jobs)} videos")
    return int(bool(errors))


if __name__ == "__main__":
    sys.exit(main())
