"""Moved to `config`."""

from .config import NetworkConfig, check_network, encoder_size, image_file_defaults  # noqa: F401

located_network = NetworkConfig.located
