"""The test fleet's app with Sentry and OpenTelemetry, which write to the notes what they would send."""

import os

import sentry_sdk
from celery.signals import worker_process_init
from opentelemetry import trace
from opentelemetry.instrumentation.celery import CeleryInstrumentor
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter, SpanExportResult
from sentry_sdk.integrations.celery import CeleryIntegration
from sentry_sdk.transport import Transport

from tests.support.tasks import app
from tests.support.tasks.kit import note

__all__ = ["app"]


class SentryToNotes(Transport):
    def capture_envelope(self, envelope):
        if event := envelope.get_event():
            note("sentry", event=event)


class SpansToNotes(SpanExporter):
    def export(self, spans):
        for span in spans:
            events = [dict(each.attributes) for each in span.events]
            status, trace_id = span.status.status_code.name, f"{span.context.trace_id:032x}"
            note("span", name=span.name, status=status, trace_id=trace_id, events=events)
        return SpanExportResult.SUCCESS


def set_up(**_):
    sentry_sdk.init(transport=SentryToNotes(), integrations=[CeleryIntegration()], auto_enabling_integrations=False)
    provider = TracerProvider()
    # A pool process holds its spans until it is flushed.
    delay = 50 if os.getpid() == MAIN else 600_000
    provider.add_span_processor(BatchSpanProcessor(SpansToNotes(), schedule_delay_millis=delay))
    trace.set_tracer_provider(provider)
    CeleryInstrumentor().instrument()


MAIN = os.getpid()
if os.environ["FLEET_TOOLS_IN"] == "pool":
    worker_process_init.connect(set_up)
else:
    set_up()
