"""Judging programs on every node of a cluster, so that a step's thousands do not queue for the driver's cores."""

import asyncio
from dataclasses import dataclass, replace
from typing import Any

import ray
from ray.exceptions import RayActorError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.core.problem import Problem
from tandem_rlvr.rewards.reward import verify_here
from tandem_rlvr.tasks.code import task as code
from tandem_rlvr.tasks.code.sandbox.pool import RETRIES, chosen_mode, shared_pool
from tandem_rlvr.tasks.verdict import Verdict

MOST_THREADS = 256  # of a node's judge; its pool lets one program run on each core


class NodeJudge:
    def __init__(self, mode: str) -> None:
        self._mode = mode

    def probe(self) -> tuple[int, list[str]]:
        pool = shared_pool(self._mode)
        return pool.size, pool.layers

    def verify(self, problem: Problem, text: str) -> Verdict:
        return code.verify(problem, text, shared_pool(self._mode))


@dataclass
class Node:
    address: str
    actor: Any
    cores: int
    layers: list[str]
    busy: int = 0


class ClusterJudges:
    """A judge of programs on each node.

    Every node must pass the probe, and a judge that dies is restarted with its work.
    """

    def __init__(self) -> None:
        remote = ray.remote(num_cpus=0, max_concurrency=MOST_THREADS, max_restarts=-1, max_task_retries=RETRIES)
        judge, nodes = remote(NodeJudge), [node for node in ray.nodes() if node["Alive"]]
        places = (NodeAffinitySchedulingStrategy(node["NodeID"], soft=False) for node in nodes)
        actors = [judge.options(scheduling_strategy=place).remote(chosen_mode()) for place in places]
        probes = ray.get([actor.probe.remote() for actor in actors])
        self.nodes = [
            Node(node["NodeManagerAddress"], actor, *found)
            for node, actor, found in zip(nodes, actors, probes, strict=True)
        ]
        self._room = asyncio.Semaphore(sum(node.cores for node in self.nodes))  # tests can be large, and are sent whole

    def __str__(self) -> str:
        return "; ".join(f"{node.address} ({node.cores} cores, {', '.join(node.layers)})" for node in self.nodes)

    async def verify(self, problem: Problem, text: str) -> Verdict:
        if problem.task != "code":
            return await verify_here(problem, text)
        async with self._room:
            node = min(self.nodes, key=lambda node: node.busy / node.cores)
            node.busy += 1
            try:
                return await node.actor.verify.remote(replace(problem, columns={}), text)
            except RayActorError as error:
                raise TandemError(
                    f"infrastructure_error: the judge on {node.address} keeps dying, or its node is lost."
                ) from error
            finally:
                node.busy -= 1
