"""Checked hand-offs between agents, and limits that hold whatever a model says."""

from handrail.workflow.contracts import Contract, ContractError, LimitExceeded, ModelError, WorkflowError
from handrail.workflow.project import Project, load_project
from handrail.workflow.step import Agent, Network, Step
from handrail.workflow.workflow import Result, Workflow

__all__ = [
    "Agent",
    "Contract",
    "ContractError",
    "LimitExceeded",
    "ModelError",
    "Network",
    "Project",
    "Result",
    "Step",
    "Workflow",
    "WorkflowError",
    "load_project",
]
