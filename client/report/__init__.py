"""A job's result for people: a comment for a pull request, and a page."""

from pinfold.client.report.page import report_html
from pinfold.client.report.summary import summary_markdown

__all__ = ["report_html", "summary_markdown"]
