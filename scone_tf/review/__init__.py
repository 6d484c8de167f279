"""The local web app in which a person labels a pile of images together with a classifier."""
