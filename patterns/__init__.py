"""Declarative patterns for several agents: build, check, save and run them."""

from pinfold.patterns.builder import PatternBuilder, PatternTemplate
from pinfold.patterns.definitions import (
    AgentConfig,
    AggregationConfig,
    ConsensusConfig,
    ExecutionConfig,
    InputField,
    InputSchema,
    MergeConfig,
    OutputConfig,
    Pattern,
    PatternStep,
    ValidationConfig,
    VotingConfig,
    pattern_json_schema,
)
from pinfold.patterns.files import compile_to_json, compile_to_yaml, parse_pattern
from pinfold.patterns.findings import Finding, PatternError, ValidationResult
from pinfold.patterns.validation import validate_pattern

__all__ = [
    "AgentConfig",
    "AggregationConfig",
    "ConsensusConfig",
    "ExecutionConfig",
    "Finding",
    "InputField",
    "InputSchema",
    "MergeConfig",
    "OutputConfig",
    "Pattern",
    "PatternBuilder",
    "PatternError",
    "PatternStep",
    "PatternTemplate",
    "ValidationConfig",
    "ValidationResult",
    "VotingConfig",
    "compile_to_json",
    "compile_to_yaml",
    "parse_pattern",
    "pattern_json_schema",
    "validate_pattern",
]
