# The control: the recipe as it is, with the model writing alone.
{}
