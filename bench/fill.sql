-- Inserts @jobs synthetic jobs from the last 20 days, with two steps each, into a new test cluster's database.
INSERT INTO testbed_job_table (
    job_db_inx, id_job, job_name, account, id_assoc, id_user, id_group, id_resv, id_wckey, id_qos, het_job_id,
    het_job_offset, state_reason_prev, `partition`, priority, state, cpus_req, mem_req, nodes_alloc, nodelist, node_inx,
    timelimit, time_submit, time_eligible, time_start, time_end, work_dir, submit_line, tres_alloc, tres_req)
SELECT seq, 1000 + seq, concat('tool', char(97 + seq % 6), '_', seq % 500), acct, id_assoc, @uid, @uid, 0, 0, 1, 0,
    4294967294, 0, 'cpu', 1, 3, 4, 8192, 1, 'sky1', '0',
    300, submit_time, submit_time, submit_time + 60, submit_time + 120 + floor(rand(@seed + seq) * 9000),
    '/work/project', 'sbatch job.sh', '1=4,2=8192,4=1,5=4', '1=4,2=8192,4=1,5=4'
FROM (SELECT seq, unix_timestamp() - 86400 * 20 + seq * 86400 * 19 DIV @jobs AS submit_time
      FROM seq_1_to_1000000 WHERE seq <= @jobs) AS job_sequence
JOIN testbed_assoc_table ON user = @user;

-- Steps -5 and -4 are batch and extern.
INSERT INTO testbed_step_table (
    job_db_inx, id_step, step_name, state, nodelist, nodes_alloc, node_inx, task_cnt, time_start, time_end, user_sec,
    tres_alloc, tres_usage_in_max, tres_usage_in_ave, tres_usage_in_min, tres_usage_in_tot)
SELECT job_db_inx, step, name, 3, 'sky1', 1, '0', 1, time_start, time_end, cpu,
    '1=4,2=8192,4=1', tres_usage, tres_usage, tres_usage, tres_usage
FROM (SELECT job_db_inx, step, name, time_start, time_end, cpu,
          concat('1=', cpu * 1000, ',2=', bytes, ',3=0,6=977,7=', 2 * bytes, ',8=0') AS tres_usage
      FROM (SELECT *, usage_factor * (time_end - time_start) AS cpu,
                1048576 * (1 + usage_factor * (crc32(job_db_inx + @seed) % 3000)) AS bytes
            FROM testbed_job_table
            JOIN (SELECT -5 AS step, 'batch' AS name, 2 AS usage_factor UNION SELECT -4, 'extern', 0) AS step_types
           ) AS step_usage
     ) AS steps;
