"""The only package that knows file formats, scaling, softmax or sigmoid, and Keras generations.

Importing `runtime` imports TensorFlow, which takes seconds. So do the modules that import it: `anatomy`,
`graphs`, `keras_files`, `training` and `flipout`. Import those inside the function that needs them.
"""
