"""Packaging. `gin/` ships as `scone_tf/configs/`, `data_prep/` as `scone_tf.data_prep`."""

import re
from pathlib import Path

from setuptools import find_packages, setup

ROOT = Path(__file__).parent
VERSION = re.findall(r'__version__ = "(.+)"', (ROOT / "scone_tf/__init__.py").read_text())[0]
CONFIG_FOLDERS = sorted({path.parent.relative_to(ROOT / "gin") for path in ROOT.glob("gin/**/*.*")})

setup(
    name="scone_tf",
    version=VERSION,
    description="Few-shot image classification with shot-conditional episodic training",
    long_description=(ROOT / "README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    python_requires=">=3.11.4",  # For tarfile's extraction filters.
    packages=[
        *find_packages(include=["scone_tf*"]),
        *(f"scone_tf.{name}" for name in find_packages(include=["data_prep*"])),
        *(".".join(("scone_tf.configs", *folder.parts)) for folder in CONFIG_FOLDERS),
    ],
    package_dir={
        "scone_tf": "scone_tf",
        "scone_tf.data_prep": "data_prep",
        "scone_tf.configs": "gin",
    },
    package_data={"": ["*.gin", "*.toml"]},
    install_requires=[
        "absl-py>=2.5",
        "charset-normalizer>=3.5",
        "filelock>=4.7",
        "gin-config>=0.5",
        "google-crc32c>=1.9",
        "huggingface-hub>=2.8",
        "ijson>=3.6",
        "importlib-resources>=7.1",  # TFDS needs it to prepare a dataset, but does not say so.
        "keras>=3.16,<4",
        "matplotlib>=3.11",
        "numpy>=2.4",
        "pillow>=13",
        "platformdirs>=4.16",
        "psutil>=7.2",
        "safetensors>=0.8",
        "scipy>=1.17",
        "tensorboard>=2.22",
        "tensorflow>=2.22,<2.23",
        "tensorflow-datasets>=4.9.10",
        "tqdm>=4.70",
    ],
    extras_require={
        "gpu": ["tensorflow[and-cuda]>=2.22,<2.23"],
        "heic": ["pillow-heif>=1.9"],
        "umap": ["umap-learn>=0.6"],
        "dev": [
            "ai-edge-litert>=2.4",
            "hypothesis>=6.177",
            "import-linter>=2.18",
            "mypy>=2.5,<2.6",
            "pillow-heif>=1.9",
            "pytest>=9.2",
            "pytest-xdist>=3.9",
            "ruff>=0.17,<0.18",
            "setuptools>=70.1",  # A test builds the wheel.
        ],
    },
)
