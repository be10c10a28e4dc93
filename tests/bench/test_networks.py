from figures import ratios
from harness import networks


def test_the_ratios_name_networks_that_exist():
    assert tuple(networks.SINGLE) == ratios.NETWORKS and set(ratios.STEP_TARGETS) <= set(networks.STEPS)


def test_a_module_is_held_to_its_better_rival():
    small, large = ratios.NETWORKS[:2]
    ways = {"ours": {small: 1, large: 2}, "CUDA graph": {small: 4, large: 9}, "Inductor": {small: 8, large: 2}}
    found = ratios.ratios_of({"PyTorch models": ways})
    assert (found["modules against the better rival"], found["the worst module against the better rival"]) == (2, 1)
