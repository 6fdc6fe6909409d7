"""The core: from each model's predictions to a `Result`. These are functions over values, which know no folder."""
