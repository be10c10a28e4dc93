"""Where pickles of release 0.1.0 find this enum."""

from cudnn_fe._api.staged import BuildPlanPolicy as BuildPlanPolicy
