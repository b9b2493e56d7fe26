from causalsweep.task_api.case import Exported as Exported
