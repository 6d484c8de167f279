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
    license="Apache-2.0",
    license_files=["LICENSE", "NOTICE"],
    entry_points={"console_scripts": ["scone = scone_tf.__main__:main"]},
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
    package_data={"": ["*.gin", "*.toml", "*.json", "templates/*", "static/*"]},
    # The floors let Colab keep its own releases, and .ci/lowest tries them. CI has constraints.txt.
    install_requires=[
        "absl-py>=2.0,<3",
        "ai-edge-litert>=2.4,<3",
        "beautifulsoup4>=4.13,<5",  # Its `UnicodeDammit` turns a table's bytes into text.
        "filelock>=3.18,<5",
        "flask>=3.1,<4",
        "flatbuffers>=25.9.23",
        "gin-config>=0.5,<1",
        "google-crc32c>=1.7,<2",
        "huggingface-hub>=1.27,<3",
        "ijson>=3.6,<4",
        "imagecodecs>=2026.3.6",
        "importlib-resources>=6.5,<8",  # TFDS needs it to prepare a dataset, but does not say so.
        "jinja2>=3.1,<4",
        "keras>=3.16,<4",
        "matplotlib>=3.10,<4",
        "numpy>=2.1,<3",
        "openpyxl>=3.1,<4",
        "pathvalidate>=3.3,<4",
        "pillow>=11.3,<14",
        "platformdirs>=4.3,<5",
        "psutil>=5.9.5,<8",
        "pyarrow>=18.1,<28",
        "pyyaml>=6.0,<7",
        "safetensors>=0.6,<1",
        "scikit-learn>=1.6,<2",
        "scipy>=1.16,<2",
        "tabulate>=0.9,<1",
        "tensorboard>=2.21,<3",
        "tensorflow>=2.22,<2.23",
        "tensorflow-datasets>=4.9.10,<5",
        "tifffile>=2026.3.3",
        "tokenizers>=0.22,<1",  # As transformers needs, which may be installed beside it.
        "tqdm>=4.67,<5",
        "waitress>=3.0.2,<4",
        "werkzeug>=3.1,<4",
    ],
    extras_require={
        "gpu": ["tensorflow[and-cuda]>=2.22,<2.23; sys_platform == 'linux'"],
        "heic": ["pillow-heif>=1.1,<2"],
        "umap": ["umap-learn>=0.6,<1"],
        "dev": [
            "docstring-parser>=0.18,<1",
            "furo>=2025.12.19",
            "hypothesis>=6.177,<7",
            "import-linter>=2.18,<3",
            "ipykernel>=7.4,<8",
            # Releases 0.26 to 0.32 do not import with Keras 3.16. It needs tensorflow-text.
            "keras-hub>=0.25.1,<0.26; sys_platform == 'linux' and platform_machine == 'x86_64'",
            "mapie>=1.6,<2",
            "mypy>=2.5,<2.6",
            "myst-nb>=1.4,<2",
            "nbclient>=0.11,<1",
            "nbformat>=5.11,<6",
            "pillow-heif>=1.9,<2",
            "playwright>=1.66,<2",
            "pytest>=9.2,<10",
            "pytest-xdist>=3.9,<4",
            "ruff>=0.17,<0.18",
            "setuptools>=84.2",  # A test builds the wheel.
            "sphinx>=9.0,<10",
            "sphinx-copybutton>=0.5,<1",
            "types-openpyxl>=3.1",
            "types-pyyaml>=6.0",
            "types-tabulate>=0.10",
            "types-waitress>=3.0.1",
        ],
    },
)
