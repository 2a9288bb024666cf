-- The tokens of a corpus were drawn a text at a time.
SELECT experiment, input_id, text_row AS bundle FROM traces WHERE text_row IS NOT NULL
