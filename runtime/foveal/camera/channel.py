"""One camera's part of the loop: from its feed to jobs for the detector, and from detections to results."""

import time
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

from foveal.analytics.rules import NewEvent
from foveal.analytics.shapes import Shape
from foveal.arrays import Array
from foveal.camera.camera import Camera
from foveal.camera.counting import Counting, event_maker
from foveal.camera.covering import Covering
from foveal.camera.feeds import Feed
from foveal.camera.gate import Gate
from foveal.camera.search import search_for
from foveal.camera.tiles import Rectangle, in_full_frame, merge, views_of
from foveal.detections import Detections
from foveal.detector import Detector
from foveal.errors import FovealError
from foveal.frames import Capture
from foveal.results import Event, Result, Skip
from foveal.sources.clocks import unix_time
from foveal.spec.settings import Settings
from foveal.status import CameraStatus

_MOST_EVENTS_HELD = 10_000


class Job(NamedTuple):
    """A frame, and the parts of it that the network looks at: none, if it is skipped."""

    channel: "Channel"
    capture: Capture
    views: Sequence[Rectangle]
    settings: Settings
    skipped: Skip | None
    is_last: bool


class Channel:
    """Its tracks and counts last as long as the camera keeps its name, whatever else a reload changes.

    `announced` holds the events that belong to no frame, until the loop has passed them to the outputs.
    """

    def __init__(self, feed: Feed, camera: Camera, detector: Detector, counting: Counting) -> None:
        self.feed = feed
        self.announced: list[Event] = []
        self.counting, self._covering = counting, Covering()
        self._shapes: dict[bytes, Shape] = {}
        self._for_next_result: list[Event] = []
        self._newest: tuple[int, float] | None = None
        self._is_down = False
        self._names = detector.spec.names
        self.use(camera, detector)

    @property
    def status(self) -> CameraStatus:
        return self.feed.status

    def check(self, camera: Camera) -> None:
        """Raise if a new region, rule or hidden area lies outside the frames that this source gives."""
        keeps_its_mode = camera.source_options(None).size == self.feed.options.size
        if (size := self.status.size) and camera.text == self.camera.text and keeps_its_mode:
            try:
                views_of(camera, *size)
                for shape in chain(*self._shapes_of(camera)):
                    shape.in_pixels(size)
            except FovealError as error:
                raise FovealError(f"{camera!r}: {error}") from None

    def _shapes_of(self, camera: Camera) -> tuple[list[Shape], list[Shape]]:
        """Return the shapes of its rules, and those of its hidden areas."""
        of_rules = [Shape(rule.points, rule.title, self._shapes) for rule in camera.rules]
        return of_rules, [Shape(polygon, "A polygon of hide", self._shapes) for polygon in camera.hide]

    def use(self, camera: Camera, detector: Detector) -> None:
        """Apply these settings from the next frame on."""
        if not camera.tracks or detector.spec.names != self._names:
            self.end_tracks()
        self.camera, self._detector, self._names = camera, detector, detector.spec.names
        self._update_search()
        of_rules, self._hidden = self._shapes_of(camera)
        self._shapes = {shape.key: shape for shape in (*of_rules, *self._hidden)}
        self._announce(self.counting.use(camera, of_rules, self._search.of_rules, self._new_event()))
        self._placed_for: tuple[int, int] | None = None
        self.status.rules = self.counting.rules
        self.status.is_private = bool(camera.hide or camera.blur)
        self.status.blurred = tuple(self._names[class_id] for class_id in self._search.blurred)
        self.feed.use(camera)

    def _update_search(self) -> None:
        self._detector_settings = self._detector.settings()
        self._search = search_for(self.camera, self._detector)
        self.counting.tracker.confidence = self._search.asked.confidence

    def next_job(self) -> Job | None:
        """Return the job for the feed's next frame, if one is ready. Raise if the frame cannot be used."""
        if not (capture := self.feed.take()):
            return None
        if capture.size != self._placed_for:
            try:
                self._place(capture.size)
            except FovealError as error:
                if self.status.live:  # Its next frames will not fit either.
                    self.feed.note_loss(error)
                raise
        if self._detector.settings() is not self._detector_settings:  # They may be set at any time.
            self._update_search()
        status, views = self.status, self._views
        is_newest = not (status.live and self.feed.has_frame)
        skipped = self._gate.reason_to_skip(capture, status.seconds_of(capture), is_newest)
        if self._polygons:
            from foveal.pictures.hiding import with_hidden

            capture = with_hidden(capture, self._polygons)
        if not skipped:
            self._convert(capture)
            if capture.full_size:  # Its source has shrunk it, which it does only without a region or tiles.
                views = [Rectangle(0, 0, capture.frame.width, capture.frame.height)]
        is_last = not status.live and self.feed.exhausted
        return Job(self, capture, () if skipped else views, self._search.settings, skipped, is_last)

    def _convert(self, capture: Capture) -> None:
        try:
            capture.frame  # noqa: B018
        except FovealError:
            self._placed_for = None  # The gate must not count on the network having seen it.
            raise

    def _place(self, size: tuple[int, int]) -> None:
        self._views = views_of(self.camera, *size)
        self._polygons: list[Array] = [shape.in_pixels(size) for shape in self._hidden]
        self.counting.check_fit(size)
        motion = None
        if self.camera.motion:
            from foveal.camera.motion_gate import MotionGate

            motion = MotionGate(size, self._views, self._polygons)
        self._gate = Gate(self.camera.detect_fps, motion)
        self._placed_for = self.status.size = size
        self.status.region = self._views[0] if self.camera.region else None
        self.status.hidden = tuple(tuple(map(tuple, polygon.tolist())) for polygon in self._polygons)

    def result_of(self, job: Job, parts: Sequence[Detections]) -> Result:
        """Return a job's result, given the detections in each of its views."""
        capture, now = job.capture, time.monotonic()
        if not job.skipped:
            self._keep(in_full_frame(merge(parts, job.views, job.settings), capture), job)
        self._newest = capture.index, capture.time
        events = [self._new_event()("camera_up")] if self._is_down else []
        self._is_down = False
        result = Result(self.status, capture, self._found, now - capture.arrived, tuple(events), job.skipped)
        if self.camera.tracks:
            result = self.counting(result)
            if job.is_last:
                leaves = self.counting.end_tracks(self._new_event())
                result = replace(result, events=(*result.events, *leaves), rules=self.counting.rules)
            self.status.rules = result.rules
        if self._search.blurred:
            covered = self._covering.boxes_for(result, self._search, bool(self.camera.detect_fps))
            result = replace(result, blurred=covered)
        self.feed.count(result.latency, now)
        self.status.skipped += bool(job.skipped)
        return result

    def _keep(self, found: Detections, job: Job) -> None:
        """Keep what the network found, for this frame and for the skipped ones that follow it."""
        search, size = self._search, job.capture.size
        if self._gate.motion:
            self._gate.motion.note_objects(found.boxes[found.scores > search.asked.confidence])
        if search.blurred:
            region = job.views[0] if self.camera.region else Rectangle(0, 0, *size)
            self._covering.note(found, search, region, size)
            found = search.as_asked(found, keeps_weak=self.camera.tracks)
        self._found = found

    def with_earlier_events(self, result: Result) -> Result:
        """Put the events since the camera's last frame before the result's own, for a caller in Python."""
        if not self._for_next_result:
            return result
        earlier, self._for_next_result = self._for_next_result, []
        return replace(result, events=(*earlier, *result.events))

    def take_loss(self) -> str | None:
        """Return why the camera was lost, once for each loss, when its earlier frames have been taken."""
        if error := self.feed.take_loss():
            self._placed_for = None  # The network must look at the first frame that it gives again.
        return error

    def go_down(self, error: str) -> None:
        self.end_tracks()
        if not self._is_down:
            self._is_down = True
            self._announce([self._new_event(is_now=True)("camera_down", error=error)])

    def end_tracks(self) -> None:
        self._announce(self.counting.end_tracks(self._new_event()))
        self.status.rules = self.counting.rules

    def _announce(self, events: list[Event]) -> None:
        self.announced += events
        self._for_next_result = (self._for_next_result + events)[-_MOST_EVENTS_HELD:]

    def _new_event(self, is_now: bool = False) -> NewEvent:
        frame, moment = self._newest or (None, 0.0)
        return event_maker(self.status, frame, unix_time() if is_now else moment)
