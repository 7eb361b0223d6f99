"""Sphinx configuration of the manual, which `ci/docs` builds."""

from accelboost import __version__

project, release = "accelboost", __version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.autosummary", "sphinx.ext.napoleon"]
templates_path = exclude_patterns = ["templates"]
default_role = "code"  # render `backticks` as Markdown does

smartquotes_action = "D"  # convert dashes only; quotes in default values must stay straight
myst_heading_anchors = 3
autodoc_typehints = "none"  # the docstrings give the types
napoleon_use_param = napoleon_use_rtype = False
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_static_path, html_css_files = ["static"], ["wide.css"]
html_title = f"accelboost {release}"
html_show_copyright = html_show_sourcelink = html_copy_source = False
