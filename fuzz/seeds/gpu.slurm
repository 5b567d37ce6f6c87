JobID|JobName|State|Elapsed|TimelimitRaw|Start|End|AllocTRES|TotalCPU|NTasks|MaxRSS|TRESUsageInTot
1_1|a|COMPLETED|01:00:00|120|1700000000|1700003600|billing=4,cpu=4,gres/gpu=2,mem=16G,node=2|02:00:00|||
1_1.0|a|COMPLETED|01:00:00||1700000000|1700003600||02:00:00|2|1G|mem=2G,gres/gpuutil=90,gres/gpumem=2G
1_2|a|TIMEOUT|02:00:00|120|||cpu=4,mem=16G,node=1||||
