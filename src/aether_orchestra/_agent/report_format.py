"""The format of a child's report: how it is asked for and read, and what a bad one comes to."""

import json
from typing import TYPE_CHECKING

from attrs import evolve, frozen

from aether_orchestra._core.context import ChildContext
from aether_orchestra._core.messages import Json
from aether_orchestra._core.outcomes import Failed, Job, Outcome, Report, Succeeded
from aether_orchestra._schema import output_schema_of
from aether_orchestra._schema.report import (
    REPORT_REQUEST,
    REPORT_SCHEMA,
    BadReport,
    find_report,
    parse_report,
    read_report,
)
from aether_orchestra._util.json_values import MAX_JSON_DEPTH, too_deep
from aether_orchestra._util.text import well_formed

if TYPE_CHECKING:
    from aether_orchestra._schema.validation import OutputSchema


def report_format_of(job: Job, context: ChildContext) -> "ReportFormat":
    if job.output_schema is None:
        return ReportFormat(context)
    return TypedReportFormat(context, output_schema_of(job.output_schema))


@frozen
class ReportFormat:
    """The usual report. The child gets `drafts` tries, and then its prose will do."""

    _context: ChildContext
    drafts = 2

    @property
    def request(self) -> str:
        return REPORT_REQUEST

    @property
    def schema(self) -> Json | None:
        """For a turn that repairs the report."""
        return REPORT_SCHEMA

    @property
    def data_schema(self) -> Json | None:
        return None

    async def read(self, text: str) -> Report:
        """Raises `BadReport`."""
        return parse_report(text)

    def give_up(self, text: str, first: str, problem: BadReport) -> Outcome:
        """The end of a child whose first and last drafts were these."""
        if not text:
            return Failed("no_report", "Agent error: the model ended without any text")
        self._context.warn("The child gave no valid JSON report, so its text is the summary.")
        return Succeeded(Report(text.strip(), details=None if text == first else first))

    async def salvage(self, text: str) -> Report | None:
        """Whatever can be had from the last words of a child that a limit stopped."""
        try:
            return await self.read(text)
        except BadReport:
            return _without_data(text) or (Report(text) if text else None)


@frozen
class TypedReportFormat(ReportFormat):
    """A report with `data` of the caller's shape. Nothing less will do."""

    _schema: "OutputSchema"
    drafts = 3

    @property
    def request(self) -> str:
        lead = 'The object must also have "data", whose value fits this JSON Schema:'
        return f"{REPORT_REQUEST}\n{lead}\n{self._schema.text}"

    @property
    def schema(self) -> Json | None:
        if self._schema.outline is None:
            return None
        properties = REPORT_SCHEMA["properties"] | {"data": self._schema.outline}
        return REPORT_SCHEMA | {"properties": properties, "required": list(properties)}

    @property
    def data_schema(self) -> Json | None:
        return self._schema.grammar

    async def read(self, text: str) -> Report:
        from aether_orchestra._schema.validation import SchemaMismatch

        found = find_report(text)
        report = read_report(found)
        if report.outcome != "done" and found.get("data") is None:
            return report  # Unfinished work must not be made to invent data.
        if "data" not in found:
            raise BadReport("`data` is missing")
        if too_deep(found["data"]):
            raise BadReport(f"`data` nests deeper than {MAX_JSON_DEPTH} levels")
        # Hidden now: nothing can look inside the caller's class afterwards.
        value = self._context.state.secrets.hide(found["data"])
        try:
            data = well_formed(json.dumps(value, ensure_ascii=False, allow_nan=False))
        except ValueError:
            raise BadReport("`data` holds NaN or an infinity, which JSON does not have") from None
        try:
            return evolve(report, data=await self._schema.read(data), data_json=data)
        except SchemaMismatch as mismatch:
            raise BadReport(str(mismatch)) from None

    def give_up(self, text: str, first: str, problem: BadReport) -> Outcome:
        error = f"The child gave no report that fits outputSchema: {problem}"
        return Failed("no_report", error, _without_data(text) or _without_data(first))


def _without_data(text: str) -> Report | None:
    try:
        return parse_report(text)
    except BadReport:
        return None
