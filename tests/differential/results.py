"""The ids behind a result, for the test and for the tasks that send canvases themselves."""

from celery.result import ResultSet


def task_ids(result):
    """Every task that a caller can reach from `result`, in an order that depends on the canvas alone."""
    if result is None:
        return []
    own = [id_ for each in result.results for id_ in task_ids(each)] if isinstance(result, ResultSet) else [result.id]
    return list(dict.fromkeys(task_ids(result.parent) + own))
