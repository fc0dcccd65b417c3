"""The modules that import torch. Nothing imports them before torch is wanted."""
