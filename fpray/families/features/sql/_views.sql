-- Each pixel's patch, row by row, as `fpray.inputs.image.patches` numbers them. A test holds the two together.
CREATE MACRO patch_numbers(height, width, side) AS list_transform(
    range(height * width),
    lambda pixel: (pixel // width // side) * ((width - 1) // side + 1) + (pixel % width // side)
);
