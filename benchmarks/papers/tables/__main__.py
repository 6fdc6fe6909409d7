from benchmarks.papers.tables import PAGE, filled

PAGE.write_text(filled(PAGE.read_text()))
