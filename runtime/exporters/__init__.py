"""Exporters show or send the events of a bus, or of a session's stream. Each imports its SDK when constructed."""

from pinfold.runtime.exporters.base import BaseExporter
from pinfold.runtime.exporters.console import ConsoleExporter, create_console_exporter
from pinfold.runtime.exporters.langfuse import LangfuseExporter
from pinfold.runtime.exporters.otel import OTelExporter

__all__ = ["BaseExporter", "ConsoleExporter", "LangfuseExporter", "OTelExporter", "create_console_exporter"]
