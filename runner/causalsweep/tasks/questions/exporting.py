from causalsweep.tasks.questions.case import QuestionCase

export = QuestionCase.export
