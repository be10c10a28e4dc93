"""Where pickles of release 0.1.0 find this class."""

from cudnn_fe._api.graph import Plan as Plan
