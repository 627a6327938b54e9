"""What the window does in the background once it has started."""

from tensorloupe.engine.kernels.helper_process import warm_cache as warm_cache
