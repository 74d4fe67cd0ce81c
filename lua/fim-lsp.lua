-- Plugin managers look only at the repository's root. The plugin is in editors/nvim.
local plugin_directory = vim.fn.fnamemodify(debug.getinfo(1, 'S').source:sub(2), ':p:h:h') .. '/editors/nvim'
vim.opt.runtimepath:append(plugin_directory)
return dofile(plugin_directory .. '/lua/fim-lsp/init.lua')
