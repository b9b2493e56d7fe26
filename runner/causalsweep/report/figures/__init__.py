"""The figures of a run: what each shows (`build`), and drawing them (`images`)."""
