-- A family's part of `advice`: any further sentences about its experiments. This one serves the families that have none.
SELECT experiment, NULL::VARCHAR AS sentence FROM experiments WHERE false
