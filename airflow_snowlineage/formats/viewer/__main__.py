"""Fetch the viewer's libraries into an installation that was built without them."""

import sys

from airflow_snowlineage.formats.viewer import npm

if problems := npm.fetch_all():
    sys.exit("\n".join([*problems, "Set NPM_CONFIG_REGISTRY to a registry that you can reach."]))
print(f"The viewer's libraries are in {npm.VENDOR}.", file=sys.stderr)
