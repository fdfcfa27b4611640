"""Models on tables. Each stage imports only those before it, and `make lint` checks that.

    notation/    R's notation for formulas and conditions, parsed into a tree
    read/        a file as columns of cells, after the job's codebook
    formula/     what a formula computes for each row
    schema/      what each column holds, and what the sites agree on
    design/      the schema's columns as terms, and rows as a matrix
    families/    a kind of model: its loss, link, variance and metrics
    inference/   what can be estimated, the exact fit, and its standard errors
    report/      metrics, the model file, its coefficients and its predictions
    objectives/  the operator that a site computes in each round

Each of these is an analysis that builds on the stages, with a site's half and the coordinator's.

    describe/    Table 1
    survival/    Cox models and Kaplan-Meier curves
    mixed/       random intercepts
    validation/  folds, the lasso and the elastic net
    private/     differentially private models

`spec` is the way in. It leads to `local_data` at a site, and to `agreement` at the coordinator.
`check` and `split` work on one file, with no run. `page/` writes a result's report.html.
"""
