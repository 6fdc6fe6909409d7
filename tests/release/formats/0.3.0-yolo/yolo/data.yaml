val: images/val
names: [square]
