# A task of the user's own, and sections whose entries are all commented out.
version: 1
task: {method: mine:Task, own_setting: 1}
model: {load: "mine:load", pixels: 0-255}
data: {test: test}
generators:
uncertainty:
report:
gates:
