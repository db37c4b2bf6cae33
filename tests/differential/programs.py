"""Runs the source of a case against one app."""

from datetime import UTC, datetime, timedelta

from celery import chain, chord, current_app, group

from tests.differential.results import task_ids


class Program:
    def __init__(self, case, app):
        self.case, self._app = case, app
        self.watched = []
        """For each result that the program got, its task ids."""
        self.refusals = []
        """What Celery raised in place of sending a canvas."""
        functions = [self.task, self.send, self.watch, link, link_error, in_seconds]
        self._names = {"chain": chain, "group": group, "chord": chord} | {each.__name__: each for each in functions}

    def run_round(self, index):
        if index >= len(self.case.rounds):
            return
        previous = current_app._get_current_object()
        self._app.set_current()
        try:
            exec(self.case.rounds[index], self._names)
        except Exception as error:
            error.add_note(f"in case {self.case.number}:\n{self.case.source}")
            raise
        finally:
            previous.set_current()

    def task(self, name, label, **behaviour):
        return self._app.signature(name, kwargs={"label": label, **behaviour})

    def send(self, canvas, *args, **options):
        try:
            result = canvas.apply_async(args, **options)
        except TypeError as error:
            # Celery 5.4 passes the callback of some chains on to the group at their head, which takes none.
            if "Cannot add link to group" not in str(error):
                raise
            self.refusals.append(repr(error))
        else:
            self.watch(result)

    def watch(self, result):
        self.watched.append(task_ids(result))


def link(canvas, callback):
    canvas.link(callback)
    return canvas


def link_error(canvas, errback):
    canvas.link_error(errback)
    return canvas


def in_seconds(seconds):
    return (datetime.now(UTC) + timedelta(seconds=seconds)).isoformat()
