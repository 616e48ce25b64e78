"""The words that open the table and the report: the verdict, the limits, and what was tested."""

from foveal_calibration.evaluation.limits import LOSS, MEASURES, images_to_tell, shown
from foveal_calibration.evaluation.results import Accuracy, Check, Evaluation, ModelResult
from foveal_calibration.evaluation.shapes import METRIC_OF_TASK

Rows = list[list[str]]

_MOST_CLASSES_NAMED = 3


def headline(evaluation: Evaluation, model: ModelResult) -> str:
    """Return the sentence that follows a model's verdict."""
    first = evaluation.models[0].name
    if model.verdict == "passed":
        return f"{model.name} is within every limit, against {first}."
    check = deciding_check(model)
    if model.verdict == "failed":
        reason = f"is past {_limit_of(check)}" if check else "cannot be judged"
        return f"{model.name} {reason}, against {first}."
    if not check:
        return f"{model.name} is within every limit against {first}, but these images cannot prove it."
    side = "within every limit" if check.within else f"past {_limit_of(check)}"
    return (
        f"{model.name} is {side} against {first}, but {evaluation.images:,} images are too few to be "
        f"sure: {images_to_tell(check)}."
    )


def _limit_of(check: Check) -> str:
    return f"{check.option} ({check.name})" if check.option == LOSS.option else check.option


def deciding_check(model: ModelResult) -> Check | None:
    """Return the first check that failed, or else the one that is hardest to prove."""
    alike = [check for check in model.checks if check.verdict == model.verdict != "passed"]
    if model.verdict == "failed":
        return alike[0] if alike else None
    return max(alike, key=lambda check: (not check.within, check.images_needed or float("inf")), default=None)


def check_rows(model: ModelResult) -> Rows:
    """Return a header, then each figure beside its limit and its own verdict."""
    rows = [["Measure", "Figure", "Limit", "Result"]]
    for check in model.checks:
        measure = MEASURES[check.option]
        bound = "at least" if measure.least else "within" if measure.signed else "at most"
        result = str(check.verdict)
        if check.verdict == "not proven":
            result += f", needs about {check.images_needed:,} images" if check.images_needed else ""
        result += " (decides)" if check is deciding_check(model) else ""
        rows.append([check.name, shown(check.figure, measure.form), f"{bound} {check.limit:g}", result])
    return rows


def remarks(model: ModelResult) -> list[str]:
    """Return the failures and doubts that no row of the checks shows."""
    past = sum(not check.within for check in model.checks)
    open_checks = sum(check.verdict == "not proven" for check in model.checks)
    return [text[0].upper() + text[1:] for text in (*model.failures[past:], *model.doubts[open_checks:])]


def tested_rows(evaluation: Evaluation) -> Rows:
    """Return a title and a text for each thing that says what was tested."""
    rows = [
        [
            "Model" if index else "Reference",
            "{}, {}x{}, {}".format(model.name, *model.input_size, model.runs_on),
        ]
        for index, model in enumerate(evaluation.models)
    ]
    rows.append(["Images", f"{evaluation.images:,} from {evaluation.source}"])
    if evaluation.damage:
        rows.append(["Not read", evaluation.damage])
    if names := evaluation.classes_left_out:
        more = len(names) - _MOST_CLASSES_NAMED
        some = ", ".join(names[:_MOST_CLASSES_NAMED]) + (f" and {more} more" if more > 0 else "")
        rows.append(["Not compared", f"{some}, which the labels or another model lack"])
    if accuracy := evaluation.models[0].accuracy:
        boxes = sum(each.boxes for each in accuracy.classes)
        rows.append(["Labels", f"{evaluation.labels}, with {boxes:,} objects of these models' classes"])
        if evaluation.verdict:
            rows.append(["mAP loss", f"over {_frequent_classes(accuracy)}"])
        if (metric := METRIC_OF_TASK.get(evaluation.task)) and (
            shapes := evaluation.models[0].shape_accuracy
        ):
            rows.append([metric.ap_name, f"over {_frequent_classes(shapes)}"])
        elif metric:
            rows.append([metric.ap_name, f"not measured: the labels have no {metric.noun}"])
    else:
        rows.append(["Labels", "none, so only agreement with the reference is measured"])
    return [*rows, ["Threshold", f"{evaluation.confidence:g}"], ["Date", evaluation.date or ""]]


def _frequent_classes(accuracy: Accuracy) -> str:
    names = accuracy.frequent_classes
    if len(names) == len(accuracy.classes):
        return "all labelled classes that are compared"
    if len(names) <= _MOST_CLASSES_NAMED:
        return f"{', '.join(names)}; the other classes have too few labels"
    return f"the {len(names)} most frequent classes; the others have too few labels"
