-- A family's part of `summary`: the columns of `_rates`, any of its own, and a `conclusion` in words.
-- This one serves the families that have none.
SELECT *, NULL::VARCHAR AS conclusion FROM _rates
