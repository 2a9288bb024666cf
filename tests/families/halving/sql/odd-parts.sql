-- How many numbers end at each odd one.
SELECT odd_part, count(*) AS numbers FROM traces GROUP BY odd_part ORDER BY odd_part;
