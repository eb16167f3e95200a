"""How a late task is rescued. A first attempt always runs on until another has finished.

Several times a second, while any worker is in trouble, the `rescuer` takes these steps:

1. `needs` lists the tasks that such a worker holds up, and the results that only it has.
2. `prerequisites` finds what a second attempt would have to compute. If any of that may not run
   again, the job must wait, and `notices` tells the user why.
3. `attempts` starts a backup on a good worker: a new task with the same function and inputs. A
   task that may run only once is moved instead, if `permits` shows that it has not started.
4. If the backup finishes first, its worker reports the result under the original's key. Otherwise
   the backup is dropped.

Meanwhile `placement` keeps new tasks away from the bad worker, `gathers` fetches a client's results
from other copies, and `checkpoints` keeps small results so that little has to be computed again.
"""
