/* The subcommands. Each gets its own name as argv[0], and returns the program's exit status. */
#pragma once

int run_command(int argc, char **argv);
int broker_command(int argc, char **argv);
int ps_command(int argc, char **argv);
int status_command(int argc, char **argv);
int bench_command(int argc, char **argv);
int plan_command(int argc, char **argv);
int cluster_command(int argc, char **argv);
int keys_command(int argc, char **argv);
