"""The only package that knows frameworks, model files and pixel scaling. Methods see all of it as one `Model`."""
