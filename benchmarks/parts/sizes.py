"""The CPU time to draw a case and to grade its right answer, by task and size."""

import time
from pathlib import Path
from statistics import fmean

from benchmarks.markdown import table
from benchmarks.options import Options
from benchmarks.processes import progress
from causalsweep.core.templates import Templates
from causalsweep.task_api.case import Outcome
from causalsweep.task_api.task import Context
from causalsweep.tasks.adjustment.task import TASK as ADJUSTMENT
from causalsweep.tasks.identification.task import TASK as IDENTIFICATION
from causalsweep.tasks.questions.task import TASK as QUESTIONS

_SIZES = [(ADJUSTMENT, (12, 100, 400, 1000)), (IDENTIFICATION, (12, 24, 40)), (QUESTIONS, (8, 24))]


def run(options: Options) -> str:
    count, rows = 4 if options.quick else 60, []
    for task, sizes in _SIZES:
        for size in sizes:
            progress(f"{task.name}, size {size}")
            settings = task.settings(strategies="simple", sizes=size, cases=count)
            # The pool is made directly, since `series` draws some cases ahead to check them.
            pool = task.series.__self__(settings, Context(0, Path(), Templates()), size)
            view, drawing, grading = next(pool.views()), [], []
            for index in range(count):
                start = time.process_time()
                case = pool.case(index, view)
                case.render(f"{task.name}/simple")
                drawn = time.process_time()
                target = case.export().target
                reply = target if isinstance(target, str) else target("answer", "")
                answer = case.answer(reply if "Answer:" in reply else f"Answer: {reply}")
                task.score(case, Outcome("ok", answer), settings)
                drawing.append(1000 * (drawn - start))
                grading.append(1000 * (time.process_time() - drawn))
            both = map(sum, zip(drawing, grading, strict=True))
            times = fmean(drawing), fmean(grading), max(both)
            rows.append([task.name, f"{size:,}", *(f"{one:.0f}" for one in times)])
    header = ["Task", "Size", "Drawing, ms", "Grading, ms", "Slowest case, ms"]
    return table(header, rows, f"Means of {count} cases. Drawing includes the prompt.")
