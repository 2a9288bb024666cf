-- A fixed point is compared by the set of its active latents, and so only under the same model and SAE.
SELECT experiment, input_id, model_digest AS space, latents AS members
FROM _final_steps JOIN steps USING (experiment, input_id, step) JOIN experiments USING (experiment)
