"""What the scheduler knows of each worker.

While a job runs, the `watchdog` gives each worker a phase several times a second:

    healthy   nothing is wrong
    late      its task is overdue, compared with others of the same kind
    slow      its task is long overdue, or its heartbeats show that it gets little processor time
    paused    it is short of memory or retiring: it runs nothing new, but hands out its data
    frozen    its heartbeats have stopped, and its nanny does not see it compute

judging       the rules for those phases, as functions of times alone
urgency       how soon a task on a worker in each phase should get a backup
nannies       asks whether a silent worker is still computing
attachments   installs our extension on each worker before that gets our tasks
scaling       knows which workers are about to retire, and whether more may come
"""
