"""Models on tables. Each stage imports only those before it, and `make lint` checks that.

    read/        a file as columns of cells, after the job's codebook
    schema/      what each column holds, and what the sites agree on
    design/      the schema's columns as terms, and rows as a matrix
    families/    a kind of model: its loss, link, variance and metrics
    inference/   what can be estimated, the exact fit, and its standard errors
    report/      metrics, the model file, its coefficients and its predictions
    objectives/  the operator that a site computes in each round

`spec` is the way in. It leads to `local_data` at a site, and to `agreement` at the coordinator.
`check` and `split` work on one file, with no run.
"""
