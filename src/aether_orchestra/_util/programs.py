"""How to get the programs that some features need."""

INSTALL_BWRAP = "`apt install bubblewrap` or `conda install -c conda-forge bubblewrap`"
