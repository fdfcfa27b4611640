"""From a file, as people save it, to columns of cells.

files (delimited, Excel, Parquet) -> header -> grid -> cells -> table <- libsvm
"""
