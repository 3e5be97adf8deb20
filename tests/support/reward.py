def reward(data_source, solution_str, ground_truth, extra_info):
    """Something that a random model sometimes earns. Every third problem pays nothing, so some groups are equal."""
    return float(extra_info["index"] % 3 != 0 and len(solution_str) % 2 == 0)
