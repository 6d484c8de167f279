"""The SCONE paper's own figures, to stand beside ours. None of them was measured here."""

from scone_tf.core.errors import check_choice
from scone_tf.reporting.accuracy_tables import ranked_table
from scone_tf.reporting.items import Table

NAME = "published"
METHODS = {
    "table1": ["Standard", "L2 BN", "EST", "Best k", "SCONE without smoothing", "SCONE"],
    "table2": ["Classifier-Baseline", "Control", "SCONE"],
    "table3": ["Classifier-Baseline", "SCONE", "SUR-pf", "TaskNorm", "Simple CNAPs"],
}
# Each method's accuracy and interval. Traffic Signs follow the paper's Table 5, since its
# Tables 2, 3 and 6 repeat figures of VGG Flower there.
_FIGURES = {
    "table1": {
        "ilsvrc_2012": "50.90 1.12  51.81 1.06  52.17 1.09  52.36 1.08  52.98 1.09  52.51 1.11",
        "omniglot": "63.12 1.37  63.14 1.32  66.07 1.29  65.94 1.33  64.71 1.32  65.60 1.34",
        "aircraft": "54.30 0.97  53.26 0.97  55.64 0.88  56.03 0.95  55.38 0.96  55.38 0.96",
        "cu_birds": "68.22 0.97  69.21 1.01  67.17 1.02  68.63 1.11  68.98 1.04  69.70 1.01",
        "dtd": "66.62 0.90  68.33 0.81  68.20 0.77  69.61 0.80  68.68 0.78  69.58 0.77",
        "quickdraw": "59.79 0.98  59.17 0.96  60.05 0.97  60.68 0.97  60.00 1.00  60.81 0.95",
        "fungi": "36.77 1.07  38.96 1.10  39.50 1.12  37.96 1.08  39.19 1.15  39.66 1.12",
        "vgg_flower": "86.61 0.87  87.70 0.77  88.55 0.65  87.45 0.86  86.98 0.80  88.03 0.73",
        "traffic_sign": "48.64 1.06  46.54 1.03  48.41 1.07  50.26 1.16  47.61 1.05  48.24 1.09",
        "mscoco": "43.02 1.09  43.11 1.05  43.45 1.05  43.20 1.18  43.43 1.08  44.25 1.11",
    },
    "table2": {
        "ilsvrc_2012": "53.44 0.82  49.83 0.80  53.69 0.83      ",
        "omniglot": "81.66 0.73  89.28 0.51  90.01 0.49      ",
        "aircraft": "70.65 0.62  81.60 0.49  78.27 0.54      ",
        "cu_birds": "76.99 0.64  78.75 0.59  79.62 0.58      ",
        "dtd": "71.28 0.56  70.47 0.58  71.89 0.59      ",
        "quickdraw": "64.09 0.67  72.79 0.59  71.95 0.56      ",
        "fungi": "50.23 0.81  55.28 0.73  57.04 0.74      ",
        "vgg_flower": "89.14 0.44  90.13 0.43  91.09 0.39      ",
        "traffic_sign": "68.87 0.61  70.37 0.56  70.33 0.56      ",
        "mscoco": "53.92 0.78  47.85 0.81  52.94 0.82      ",
    },
    "table3": {
        "ilsvrc_2012": "53.44 0.82  53.69 0.83  56.40 1.20  50.60 1.10  58.60 1.10",
        "omniglot": "81.66 0.73  90.01 0.49  88.50 0.80  90.70 0.60  91.70 0.60",
        "aircraft": "70.65 0.62  78.27 0.54  79.50 0.80  83.80 0.60  82.40 0.70",
        "cu_birds": "76.99 0.64  79.62 0.58  76.40 0.90  74.60 0.80  74.90 0.80",
        "dtd": "71.28 0.56  71.89 0.59  73.10 0.70  62.10 0.70  67.80 0.80",
        "quickdraw": "64.09 0.67  71.95 0.56  75.70 0.70  74.80 0.70  77.70 0.70",
        "fungi": "50.23 0.81  57.04 0.74  48.20 0.90  48.70 1.00  46.90 1.00",
        "vgg_flower": "89.14 0.44  91.09 0.39  90.60 0.50  89.60 0.60  90.70 0.50",
        "traffic_sign": "68.87 0.61  70.33 0.56  65.10 0.80  67.00 0.70  73.50 0.70",
        "mscoco": "53.92 0.78  52.94 0.82  52.10 1.00  43.40 1.00  46.20 1.10",
    },
}


def table(name: str) -> Table:
    check_choice("published", name, METHODS)
    tests = {}
    for source, text in _FIGURES[name].items():
        numbers = list(map(float, text.split()))
        tests[source] = list(zip(numbers[::2], numbers[1::2], strict=True))
    return ranked_table(
        NAME,
        f"Published: Table {name[-1]} of the SCONE paper",
        "Its authors' figures, for ResNet-18 on Meta-Dataset. We did not measure them. The ranks "
        "are computed here, by the same rule as ours.",
        [f"{method} (published)" for method in METHODS[name]],
        tests,
    )
